package fingerprint

import "sync/atomic"

// reportAfter is how many documents may lack a path before it is reported.
const reportAfter = 100

// Fields are the paths whose values matter. They are safe for concurrent use.
//
// A path that a document lacks may be optional. It may also be misspelt, and then
// every change to the intended field would be skipped. So members with similar names
// are compared in its place. Until some path has been found in some document, the
// whole document is compared. A wrong guess costs only a write.
type Fields struct {
	fields    []*field
	names     []byte
	documents atomic.Int64
	suspect   func(path string)
}

type field struct {
	text            string
	path            Path
	found, reported atomic.Bool // in any document so far
}

// ParseFields reads paths. suspect is called, once, for each that looks misspelt.
func ParseFields(texts []string, suspect func(path string)) (*Fields, error) {
	f := &Fields{suspect: suspect}
	for _, text := range texts {
		path, err := ParsePath(text)
		if err != nil {
			return nil, err
		}
		f.fields = append(f.fields, &field{text: text, path: path})
		f.names = AppendText(f.names, text)
	}
	return f, nil
}

// Append is [Document.Append] for the fields, and for key unless it is nil. It first
// appends the fields' paths, so that a form made with other Fields never matches.
func (f *Fields) Append(dst []byte, d Document, key Path) (_ []byte, certain bool) {
	paths := make([]Path, 0, 1+len(f.fields))
	if key != nil {
		paths = append(paths, key) // 7 and "7" share a key, but may not be one row
	}
	for _, field := range f.fields {
		paths = append(paths, field.path)
	}
	dst, found, certain := d.Append(append(dst, f.names...), paths)
	if !certain || len(f.fields) == 0 {
		return dst, certain
	}

	var lacking []*field
	anyFound := false
	for i, field := range f.fields {
		if found[len(paths)-len(f.fields)+i] {
			field.found.Store(true)
		} else {
			lacking = append(lacking, field)
		}
		anyFound = anyFound || field.found.Load()
	}
	w := writer{out: dst}
	overdue := f.documents.Add(1) >= reportAfter
	for _, field := range lacking {
		before := len(w.out)
		w.lookalikes(d.root, letters(field.path.lastName()))
		if (overdue || !anyFound || len(w.out) > before) && !field.found.Load() && !field.reported.Swap(true) {
			f.suspect(field.text)
		}
	}
	if !anyFound {
		w.value(d.root)
	}
	return w.out, true
}
