package pgwatch

import (
	_ "embed"
	"encoding/json"
	"strings"

	"github.com/maypok86/otter/v2"
)

var (
	//go:embed catalog.sql
	catalogQuery string
	//go:embed fingerprint.sql
	fingerprintQuery string
)

// A catalog is the schema at one time, and all that has been worked out from it.
// DDL replaces it. Its exported fields, and those of its parts, come from catalog.sql.
type catalog struct {
	Database, Role string // the watcher's
	Tables         map[uint32]*table
	Definitions    []definition
	Unstable       map[string]bool // PostgreSQL's functions whose results change with no write

	// These two hold the objects of every schema, by their bare names.
	tablesNamed      map[string][]*table
	definitionsNamed map[string][]definition

	statements *otter.Cache[string, *statement]
	plans      *otter.Cache[planKey, *pendingPlan]
}

// A table is any relation but a view.
type table struct {
	Schema, Name string
	Kind         string // pg_class.relkind
	Root         uint32 // the table's own oid, unless it is a partition
	Children     []uint32
	HasPolicies  bool
	Restricted   bool   // the policies apply to the watcher's role
	Readable     bool   // by the watcher's role, which otherwise learns only that it has changed
	Reported     string // the argument of its trigger, or "" if it has none
	Columns      map[string]*column

	oid uint32
	// outdated reports that its trigger was made for other columns.
	outdated bool
}

type column struct {
	Type       uint32
	Collated   bool // different strings may be equal
	Unique     bool // it is the last column of a unique index
	References []reference

	name  string
	id    string   // how the trigger reports its updates, or "" if it does not
	class keyClass // notKey unless the trigger reports its values
}

// A reference is the target of a validated foreign key of one column.
type reference struct {
	Table  uint32
	Column string
}

// A definition is the SQL behind a name.
type definition struct {
	Name      string
	Kind      string // "view", "policy", "function", or "unreadable" for a function with no SQL
	Text      string
	NeedsCall bool // the name means it only before a "("
}

// cacheBytes bounds the texts in each of a catalog's caches.
const cacheBytes = 4 << 20

func emptyCatalog() *catalog {
	const overhead = 256
	return &catalog{
		tablesNamed:      map[string][]*table{},
		definitionsNamed: map[string][]definition{},
		statements: otter.Must(&otter.Options[string, *statement]{
			MaximumWeight: cacheBytes,
			Weigher:       func(sql string, _ *statement) uint32 { return overhead + uint32(len(sql)) },
		}),
		plans: otter.Must(&otter.Options[planKey, *pendingPlan]{
			MaximumWeight: cacheBytes,
			Weigher:       func(key planKey, _ *pendingPlan) uint32 { return overhead + uint32(len(key.sql)) },
		}),
	}
}

func parseCatalog(text []byte) (*catalog, error) {
	c := emptyCatalog()
	if err := json.Unmarshal(text, c); err != nil {
		return nil, err
	}
	for _, d := range c.Definitions {
		c.definitionsNamed[d.Name] = append(c.definitionsNamed[d.Name], d)
	}
	for oid, t := range c.Tables {
		t.oid = oid
		t.matchTrigger()
		c.tablesNamed[t.Name] = append(c.tablesNamed[t.Name], t)
	}
	return c, nil
}

// matchTrigger finds the columns and keys that the table's trigger reports.
func (t *table) matchTrigger() {
	found := 0
	for name, col := range t.Columns {
		col.name = name
		id := shortHash(name)
		if strings.Contains(t.Reported, " c"+id) {
			col.id = "." + id
			found++
		}
		if strings.Contains(t.Reported, " k"+id) && !col.Collated {
			col.class = classOfType[col.Type]
		}
	}
	t.outdated = found < strings.Count(t.Reported, " c")
}

// table returns nil for a relation that the catalog lacks, such as one of PostgreSQL's own.
func (c *catalog) table(schema, name string) *table {
	for _, t := range c.tablesNamed[name] {
		if t.Schema == schema {
			return t
		}
	}
	return nil
}

// whyUnwatched returns why changes to the table's own rows go unreported, or "".
func (t *table) whyUnwatched() string {
	switch {
	case t.Kind != "r" && t.Kind != "p":
		return t.String() + " is a materialized view, a foreign table or a sequence"
	case !strings.HasPrefix(t.Reported, "v1"):
		return "the table " + t.String() + " lacks its triggers; run pgwatch.Install"
	}
	return ""
}

func (t *table) String() string { return t.Schema + "." + t.Name }
