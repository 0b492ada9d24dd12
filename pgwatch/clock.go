package pgwatch

import (
	"database/sql"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgtype"
)

// isRelativeTime reports whether PostgreSQL would take text for a time that depends on the clock.
func isRelativeTime(text string) bool {
	first, rest, _ := strings.Cut(strings.TrimSpace(text), " ")
	isDay := func(day string) bool { return strings.EqualFold(first, day) }
	return slices.ContainsFunc([]string{"now", "today", "tomorrow", "yesterday"}, isDay) && (rest == "" || isDigit(rest[0]))
}

// isFromClock reports whether an argument seems to stand for now(), or to be computed from it.
func isFromClock(argument any) bool {
	switch a := argument.(type) {
	case string:
		return isRelativeTime(a)
	case time.Time: // only what comes from time.Now has a monotonic reading, which Round(0) removes
		return a != a.Round(0) || time.Since(a).Abs() < 5*time.Second
	case *time.Time:
		return a != nil && isFromClock(*a)
	case sql.NullTime:
		return isFromClock(a.Time)
	case pgtype.Timestamptz:
		return isFromClock(a.Time)
	case pgtype.Timestamp:
		return isFromClock(a.Time)
	}
	return false
}
