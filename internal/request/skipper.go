package request

// skipperState is what a Skipper and a chain tell each other about a write, whichever is outside.
type skipperState struct {
	name     string
	reported bool
}

// ClaimWrite records that the named Skipper has found the request's key. It returns
// the outermost that has, so that nested Skippers do not take each other for another writer.
func (s *State) ClaimWrite(skipper string) string {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.skipper.name == "" {
		s.skipper.name = skipper
	}
	return s.skipper.name
}

// ReportWrite records that a layer is telling the Skippers of the write, and
// returns the one that has claimed it, or "".
func (s *State) ReportWrite() (skipper string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.skipper.reported = true
	return s.skipper.name
}

// WriteReported reports whether ReportWrite has been called.
func (s *State) WriteReported() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.skipper.reported
}
