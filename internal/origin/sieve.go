package origin

import (
	"encoding/binary"
	"sync"
)

// A sieve rules out most of the long strings that a body does not hold, so that one
// pass over the body serves many searches. It has a bit for the four bytes at every
// eighth position. A string of 11 bytes or more covers one of those, wherever it stands.
type sieve [1 << 9]uint64

const gram, stride = 4, 8

func (s *sieve) bit(four uint32) (word *uint64, mask uint64) {
	hash := four * 0x9e3779b1 >> 17
	return &s[hash/64], 1 << (hash % 64)
}

var sieves = sync.Pool{New: func() any { return new(sieve) }}

// newSieve returns a sieve from the pool.
func newSieve(body []byte) *sieve {
	s := sieves.Get().(*sieve)
	*s = sieve{}
	for i := 0; i+gram <= len(body); i += stride {
		word, mask := s.bit(binary.LittleEndian.Uint32(body[i:]))
		*word |= mask
	}
	return s
}

// mayHold reports false only if the body does not hold text. A nil sieve rules nothing out.
func (s *sieve) mayHold(text string) bool {
	if s == nil {
		return true
	}
	for offset := range stride {
		i := offset
		for ; i+gram <= len(text); i += stride {
			if word, mask := s.bit(binary.LittleEndian.Uint32([]byte(text[i : i+gram]))); *word&mask == 0 {
				break
			}
		}
		if i+gram > len(text) {
			return true
		}
	}
	return false
}
