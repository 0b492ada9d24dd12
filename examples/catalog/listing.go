package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"github.com/doorstep/doorstep"
)

const (
	listingTag = "products"
	pageSize   = 20
	maxFilters = 8
)

// listProducts answers /products?page=2&attr.color=red&attr.size=3.
func (s *shop) listProducts(w http.ResponseWriter, r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery) // r.URL.Query would drop a filter that it cannot read
	if err != nil {
		return problem{http.StatusBadRequest, "The query cannot be read: " + err.Error()}
	}
	page, err := strconv.ParseInt(cmp.Or(query.Get("page"), "1"), 10, 32)
	if err != nil || page < 1 {
		return problem{http.StatusBadRequest, "page must be a whole number, 1 or more."}
	}
	where, args, err := s.db.filter(query)
	if err != nil {
		return err
	}
	doorstep.Tag(r.Context(), listingTag)
	s.log.Info("query", "for", "listing", "page", page)
	rows, err := s.db.QueryContext(r.Context(),
		fmt.Sprintf(`%s WHERE %s ORDER BY id LIMIT %d OFFSET %d`, selectProducts, where, pageSize, (page-1)*pageSize), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	products := []product{}
	for rows.Next() {
		p, err := scanProduct(rows)
		if err != nil {
			return err
		}
		products = append(products, p)
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return writeJSON(w, products)
}

var jsonLiteral = regexp.MustCompile(`^(true|false|-?(0|[1-9]\d*)(\.\d+)?)$`)

// filter turns the attr.NAME=VALUE parameters into a condition that needs them
// all. The client's text goes only into the arguments.
func (db *database) filter(query url.Values) (where string, args []any, _ error) {
	has := func(name, value string) string {
		args = append(args, "{"+quote(name)+":"+value+"}")
		return fmt.Sprintf(db.hasAttribute, len(args))
	}
	var conditions []string
	for parameter, values := range query {
		name, ok := strings.CutPrefix(parameter, "attr.")
		if !ok {
			continue
		}
		for _, value := range values {
			if len(conditions) == maxFilters {
				return "", nil, problem{http.StatusBadRequest, fmt.Sprintf("A listing takes at most %d filters.", maxFilters)}
			}
			condition := has(name, quote(value))
			if jsonLiteral.MatchString(value) { // a query cannot say whether it means 3 or "3"
				condition += " OR " + has(name, value)
			}
			conditions = append(conditions, "("+condition+")")
		}
	}
	return cmp.Or(strings.Join(conditions, " AND "), "true"), args, nil
}

func quote(text string) string {
	quoted, _ := json.Marshal(text) // a string cannot fail
	return string(quoted)
}
