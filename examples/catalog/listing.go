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
	maxSearch  = 200
)

var errBadPage = problem{http.StatusBadRequest, "page must be a whole number, 1 or more."}

// listProducts answers /products?page=2&attr.color=red&attr.size=3.
func (s *shop) listProducts(w http.ResponseWriter, r *http.Request) error {
	query, err := url.ParseQuery(r.URL.RawQuery) // r.URL.Query would drop a filter that it cannot read
	if err != nil {
		return problem{http.StatusBadRequest, "The query cannot be read: " + err.Error()}
	}
	page, err := strconv.ParseInt(cmp.Or(query.Get("page"), "1"), 10, 32)
	if err != nil || page < 1 {
		return errBadPage
	}
	where, args, err := s.db.filter(query)
	if err != nil {
		return err
	}
	s.log.Info("query", "for", "listing", "page", page)
	return s.writePage(w, r, page, where, args...)
}

var likeEscaper = strings.NewReplacer(`\`, `\\`, `%`, `\%`, `_`, `\_`)

// search answers {"name":"pot","page":2} with the products whose names hold that text.
func (s *shop) search(w http.ResponseWriter, r *http.Request) error {
	query, err := readJSON[struct {
		Name string `json:"name"`
		Page int32  `json:"page"`
	}](w, r)
	if err != nil {
		return err
	}
	name, page := strings.TrimSpace(query.Name), int64(cmp.Or(query.Page, 1))
	if name == "" || len(name) > maxSearch || strings.ContainsRune(name, 0) {
		return problem{http.StatusBadRequest, fmt.Sprintf("name must be a text of 1 to %d bytes.", maxSearch)}
	}
	if page < 1 {
		return errBadPage
	}
	s.log.Info("query", "for", "search", "page", page)
	return s.writePage(w, r, page, `lower(name) LIKE lower($1) ESCAPE '\'`, "%"+likeEscaper.Replace(name)+"%")
}

// writePage answers with a page of the products that meet a condition. A write to any product outdates it.
func (s *shop) writePage(w http.ResponseWriter, r *http.Request, page int64, where string, args ...any) error {
	doorstep.Tag(r.Context(), listingTag)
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
