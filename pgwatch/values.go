package pgwatch

import (
	"encoding/hex"
	"strconv"
	"strings"

	"github.com/jackc/pgx/v5/pgtype"
)

// A keyClass is a set of types whose values are equal only if their texts are.
type keyClass uint8

const (
	notKey keyClass = iota
	integerKey
	uuidKey
	textKey
)

// classOfType has the class of each key type, and of arrays of it.
var classOfType = map[uint32]keyClass{
	pgtype.Int2OID: integerKey, pgtype.Int2ArrayOID: integerKey,
	pgtype.Int4OID: integerKey, pgtype.Int4ArrayOID: integerKey,
	pgtype.Int8OID: integerKey, pgtype.Int8ArrayOID: integerKey,
	pgtype.UUIDOID: uuidKey, pgtype.UUIDArrayOID: uuidKey,
	pgtype.TextOID: textKey, pgtype.TextArrayOID: textKey,
	pgtype.VarcharOID: textKey, pgtype.VarcharArrayOID: textKey,
}

// classOfTypeName is classOfType for a name in a plan, without its spaces.
func classOfTypeName(name string) keyClass {
	switch strings.TrimSuffix(name, "[]") {
	case "smallint", "integer", "bigint":
		return integerKey
	case "uuid":
		return uuidKey
	case "text", "charactervarying":
		return textKey
	}
	return notKey
}

// canonical returns a value as PostgreSQL prints it, and so as the trigger hashes it.
func (class keyClass) canonical(text string) (_ string, ok bool) {
	switch class {
	case integerKey:
		n, err := strconv.ParseInt(strings.TrimSpace(text), 10, 64)
		return strconv.FormatInt(n, 10), err == nil
	case uuidKey:
		id, err := hex.DecodeString(strings.ReplaceAll(strings.Trim(text, "{}"), "-", ""))
		if err != nil || len(id) != 16 {
			return "", false
		}
		h := hex.EncodeToString(id)
		return h[:8] + "-" + h[8:12] + "-" + h[12:16] + "-" + h[16:20] + "-" + h[20:], true
	default:
		return text, true
	}
}

// A call is one execution of a statement.
type call struct {
	*statement
	arguments []any
	types     *pgtype.Map // the connection's
}

// appendValues appends the values that a key has in this call. It leaves out NULL, which equals nothing.
func (c call) appendValues(values []string, k key, parameterTypes []uint32) (_ []string, ok bool) {
	text := k.constant
	switch {
	case k.parameter > c.parameters:
		text = c.literals[k.parameter-c.parameters-1]
	case k.parameter > len(c.arguments):
		return nil, false
	case k.parameter > 0:
		argument := c.arguments[k.parameter-1]
		if _, isBytes := argument.([]byte); isBytes { // what pgx makes of them depends on the protocol
			return nil, false
		}
		encoded, err := c.types.Encode(parameterTypes[k.parameter-1], pgtype.TextFormatCode, argument, []byte{})
		if err != nil || encoded == nil {
			return values, err == nil
		}
		text = string(encoded)
	}
	elements := []*string{&text}
	if k.isArray {
		var array pgtype.FlatArray[*string]
		if c.types.Scan(pgtype.TextArrayOID, pgtype.TextFormatCode, []byte(text), &array) != nil || !isPlainArray(text) {
			return nil, false
		}
		elements = array
	}
	for _, element := range elements {
		if element == nil {
			continue
		}
		value, ok := k.column.class.canonical(*element)
		if !ok {
			return nil, false
		}
		values = append(values, value)
	}
	return values, true
}

// isPlainArray reports whether an array's text has no space or backslash outside quotes.
// PostgreSQL and pgx read those differently.
func isPlainArray(text string) bool {
	quoted := false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '"':
			quoted = !quoted
		case quoted && c == '\\':
			i++
		case !quoted && (c <= ' ' || c == '\\'):
			return false
		}
	}
	return true
}
