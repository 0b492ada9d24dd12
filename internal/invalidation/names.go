package invalidation

import (
	"fmt"
	"slices"
	"strings"
	"sync"
)

// A tag is a hash, so its name is kept aside for the operator. The table has a fixed size and
// allocates nothing. A tag takes the cell of an older one, and a long name is cut short.
var recentNames [4096]nameCell

type nameCell struct {
	mu   sync.Mutex
	tag  Tag
	size uint8
	name [111]byte
}

func (t Tag) nameCell() *nameCell { return &recentNames[uint64(t>>1)%uint64(len(recentNames))] }

// AppendNamed appends the tags for names that a user chose.
func AppendNamed(tags []Tag, names []string) []Tag {
	for _, name := range names {
		tag := Named(name)
		cell := tag.nameCell()
		cell.mu.Lock()
		cell.tag, cell.size = tag, uint8(copy(cell.name[:], name))
		cell.mu.Unlock()
		tags = append(tags, tag)
	}
	return tags
}

// NamesOf returns, in order, the names that [AppendNamed] was lately given for any of the tags.
// A last element, in brackets, counts the named tags that it has no name for.
func NamesOf(tags []Tag) (names []string) {
	unknown := 0
	for _, tag := range tags {
		cell := tag.nameCell()
		cell.mu.Lock()
		if cell.tag == tag && tag.IsNamed() {
			names = append(names, strings.ToValidUTF8(string(cell.name[:cell.size]), ""))
		} else if tag.IsNamed() {
			unknown++
		}
		cell.mu.Unlock()
	}
	slices.Sort(names)
	if unknown > 0 {
		names = append(names, fmt.Sprintf("(%d from pgwatch, or no longer known by name)", unknown))
	}
	return names
}
