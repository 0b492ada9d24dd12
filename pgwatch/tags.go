package pgwatch

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/doorstep/doorstep/internal/invalidation"
)

// This file gives a read and a change their tags. A change outdates a read if they have one in common.

type tag = invalidation.Tag

var (
	// followed is on every response that has read the database.
	followed = invalidation.Named("pgwatch:1:followed")
	// anyChange is invalidated by every change to any table.
	anyChange = invalidation.Named("pgwatch:1:any change")
	// brief is on the responses that cannot be followed. Each node outdates it every few seconds.
	brief = invalidation.Named("pgwatch:1:brief")
)

// A scope is a table, or those of its rows that have one key. Each event in a scope has a tag.
type scope = tag

// The events, beside the update of a column, which goes by the column's id.
const (
	anyEvent = "any"
	rowCount = "insert or delete"
	deletion = "delete"
	// bulk is a change of unknown rows. All readers of a table have it, in the table's scope.
	bulk = "*"
)

func tableScope(root uint32) scope { return within(followed+tag(root), "table") }

// within returns the tag of an event in a scope, or the scope of a key in a table.
func within(s scope, name string) tag {
	var buf [32]byte
	return invalidation.Named(string(append(binary.LittleEndian.AppendUint64(buf[:0], uint64(s)), name...)))
}

// shortHash is how the triggers hash a column's name, or "name=value" for a key.
func shortHash(text string) string {
	sum := sha256.Sum256([]byte(text))
	return hex.EncodeToString(sum[:4])
}

// appendChange appends the tags of a row of the table of changes, such as "16390 update .1a2b3c4d 5e6f7a8b".
// After the table and the operation come the ids of the updated columns, and the old and new keys.
func (c *catalog) appendChange(tags []tag, change string) []tag {
	words := strings.Fields(change)
	if len(words) < 2 {
		return tags
	}
	oid, _ := strconv.ParseUint(words[0], 10, 32)
	t := c.Tables[uint32(oid)]
	if t == nil { // its readers have anyChange until the catalog is replaced
		return tags
	}
	whole := tableScope(t.Root)
	scopes, events := append(make([]scope, 0, 8), whole), append(make([]string, 0, 8), anyEvent)
	switch words[1] {
	case "update":
	case "insert":
		events = append(events, rowCount)
	case "delete":
		events = append(events, rowCount)
		tags = append(tags, within(whole, deletion))
	default:
		events = append(events, bulk)
	}
	for _, word := range words[2:] {
		if isColumn := word[0] == '.'; isColumn {
			events = append(events, word)
		} else {
			scopes = append(scopes, within(whole, word))
		}
	}
	for _, s := range scopes {
		for _, event := range events {
			tags = append(tags, within(s, event))
		}
	}
	return tags
}

// precisions are the ways to tag a read, the finest first. Each may fill a response's
// tags up to some sixteenths of MaxTags, so that later statements and the handler have room.
var precisions = [...]struct {
	byKey, byColumn bool
	sixteenths      int
}{{true, true, 6}, {true, false, 12}, {false, true, 13}, {false, false, 14}}

// tags returns the tags of a call, for a response that has used some of its maxTags already.
// It also returns why they are wider than the statement's dependencies, or "".
func (r *reads) tags(c call, used, maxTags int) (tags []tag, wide string) {
	keyed := make([][]scope, len(r.dependencies))
	for i, d := range r.dependencies {
		if keyed[i] = d.keyScopes(c, r.parameterTypes, maxTags); keyed[i] == nil && d.keys != nil {
			wide = "the values of its key cannot be read, or are too many"
		}
	}
	tags = make([]tag, 0, 16)
	for _, p := range precisions {
		tags = tags[:0]
		for i, d := range r.dependencies {
			if !p.byColumn {
				d.columns = nil
			}
			if !p.byKey {
				keyed[i] = nil
			}
			tags = d.appendTags(tags, keyed[i])
		}
		if used+len(tags) <= maxTags*p.sixteenths/16 {
			return tags, wide
		}
		wide = "the response would have more tags than Config.MaxTags"
	}
	return append(tags[:0], anyChange), wide
}

// keyScopes returns the scopes of a dependency's keys in a call, or nil for the whole table.
func (d dependency) keyScopes(c call, parameterTypes []uint32, limit int) []scope {
	if d.keys == nil {
		return nil
	}
	scopes := []scope{}
	for _, k := range d.keys {
		values, ok := c.appendValues(nil, k, parameterTypes)
		if !ok || len(scopes)+len(values) > limit {
			return nil
		}
		for _, value := range values {
			scopes = append(scopes, within(tableScope(d.table), shortHash(k.column.name+"="+value)))
		}
	}
	return scopes
}

func (d dependency) appendTags(tags []tag, keyed []scope) []tag {
	whole := tableScope(d.table)
	scopes, rows := keyed, rowCount
	if keyed == nil {
		scopes = []scope{whole}
		if d.ignoresInserts {
			rows = deletion
		}
	}
	tags = append(tags, within(whole, bulk))
	for _, s := range scopes {
		if d.columns == nil {
			tags = append(tags, within(s, anyEvent))
			continue
		}
		tags = append(tags, within(s, rows))
		for _, id := range d.columns {
			tags = append(tags, within(s, id))
		}
	}
	return tags
}
