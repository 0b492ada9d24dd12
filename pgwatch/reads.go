package pgwatch

import (
	"cmp"
	"slices"
)

// A reads is what one statement depends on, whatever its arguments.
type reads struct {
	dependencies   []dependency
	parameterTypes []uint32
	wide           string // why it depends on more than it seems to
	unfollowable   string // why it depends on something whose changes are not reported
}

// A dependency is a part of one table.
type dependency struct {
	table uint32 // the root's oid
	// keys, unless nil, select the rows.
	keys []key
	// columns are the ids of those whose updates matter. With nil, every change does.
	columns []string
	// ignoresInserts is set where the rows are reached only by a foreign key.
	ignoresInserts bool
}

func (r *reads) cannotFollow(why string) { r.unfollowable = cmp.Or(r.unfollowable, why) }

// add leaves out repeats, such as those of a table's partitions.
func (r *reads) add(d dependency) {
	sameKey := func(a, b key) bool {
		return a.column.name == b.column.name && a.parameter == b.parameter && a.constant == b.constant
	}
	same := func(e dependency) bool {
		return e.table == d.table && e.ignoresInserts == d.ignoresInserts && slices.EqualFunc(e.keys, d.keys, sameKey) &&
			(e.columns == nil) == (d.columns == nil) && slices.Equal(e.columns, d.columns)
	}
	if !slices.ContainsFunc(r.dependencies, same) {
		r.dependencies = append(r.dependencies, d)
	}
}

// addWhole adds every change to a table, and to its partitions or children.
func (r *reads) addWhole(c *catalog, t *table, why string) {
	r.wide = cmp.Or(r.wide, why)
	r.cannotFollow(t.whyUnwatched())
	r.add(dependency{table: t.Root})
	for _, oid := range t.Children {
		if child := c.Tables[oid]; child != nil { // else it is a temporary table
			r.addWhole(c, child, why)
		}
	}
}

// wholeOf returns every change to the tables.
func (c *catalog) wholeOf(tables []*table, why string) (r reads) {
	for _, t := range tables {
		r.addWhole(c, t, why)
	}
	return r
}

// readsByName is for a statement whose plan is not to be had, or not to be trusted.
func (s *statement) readsByName(why string) *reads {
	r := s.wholeTables()
	if len(r.dependencies) > 0 {
		r.wide = why
	}
	return &r
}

func (c *catalog) readsByPlan(s *statement, p plan) *reads {
	r := new(c.wholeOf(s.policyTables, "a policy reads tables"))
	r.parameterTypes = p.parameterTypes
	for _, tree := range p.trees {
		reader := planReader{
			catalog: c, statement: s, types: p.parameterTypes, reads: r,
			byAlias: map[string]*scan{}, used: map[columnRef]bool{},
		}
		reader.walk(&tree.Plan, position{})
		reader.restrict()
		for _, scan := range reader.scans {
			t := scan.table
			r.cannotFollow(t.whyUnwatched())
			if !t.Readable {
				r.wide = cmp.Or(r.wide, "the watcher's role may not select from "+t.String())
			}
			if t.outdated {
				r.wide = cmp.Or(r.wide, "the trigger of "+t.String()+" is older than its columns; run pgwatch.Install")
			}
			r.add(dependency{t.Root, reader.bestKeys(scan.keys), reader.columnsOf(scan), scan.follows != nil})
		}
		if reader.hidesColumns {
			r.wide = cmp.Or(r.wide, "its plan does not show all the columns that it uses with a subquery")
		}
	}
	return r
}
