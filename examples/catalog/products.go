package main

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/doorstep/doorstep"
)

type product struct {
	ID         int64                      `json:"id"`
	Name       string                     `json:"name"`
	Price      int64                      `json:"price"`
	Attributes map[string]json.RawMessage `json:"attributes"`
}

const selectProducts = `SELECT id, name, price, attributes FROM products`

func scanProduct(row interface{ Scan(...any) error }) (p product, _ error) {
	var attributes []byte
	if err := row.Scan(&p.ID, &p.Name, &p.Price, &attributes); err != nil {
		return p, err
	}
	err := json.Unmarshal(attributes, &p.Attributes)
	return p, err
}

func productTag(id int64) string { return fmt.Sprint("product:", id) }

func (s *shop) getProduct(w http.ResponseWriter, r *http.Request) error {
	id, err := pathID(r)
	if err != nil {
		return err
	}
	doorstep.Tag(r.Context(), productTag(id))
	s.log.Info("query", "for", "product", "id", id)
	p, err := scanProduct(s.db.QueryRowContext(r.Context(), selectProducts+` WHERE id = $1`, id))
	if err != nil {
		return err
	}
	return writeJSON(w, p)
}

// getDeal answers with the cheapest product.
func (s *shop) getDeal(w http.ResponseWriter, r *http.Request) error {
	doorstep.Tag(r.Context(), listingTag)
	s.log.Info("query", "for", "deal")
	p, err := scanProduct(s.db.QueryRowContext(r.Context(), selectProducts+` ORDER BY price, id LIMIT 1`))
	if err != nil {
		return err
	}
	return writeJSON(w, p)
}

func (s *shop) putProduct(w http.ResponseWriter, r *http.Request) error {
	id, err := pathID(r)
	if err != nil {
		return err
	}
	body, err := readJSON[struct {
		product
		Price *int64 `json:"price"` // a missing one must not make the product free
	}](w, r)
	if err != nil {
		return err
	}
	if strings.TrimSpace(body.Name) == "" || body.Price == nil || *body.Price < 0 || *body.Price > 1e12 {
		return problem{http.StatusUnprocessableEntity, "A product needs a name, and a price from 0 to a trillion cents."}
	}
	p := body.product
	p.Price = *body.Price
	if p.Attributes == nil {
		p.Attributes = map[string]json.RawMessage{}
	}
	attributes, err := json.Marshal(p.Attributes)
	if err = cmp.Or(err, checkAttributes(attributes)); err != nil {
		return err
	}
	s.log.Info("query", "for", "saving a product", "id", id)
	err = s.db.QueryRowContext(r.Context(), `UPDATE products SET name = $1, price = $2, attributes = $3 WHERE id = $4 RETURNING id`,
		p.Name, p.Price, string(attributes), id).Scan(&p.ID)
	// Before answering, and whatever the database said: an error can follow a commit.
	s.invalidate(r.Context(), productTag(id), listingTag)
	if err != nil {
		return err
	}
	return writeJSON(w, p)
}

var modestNumber = regexp.MustCompile(`^-?\d{1,18}(\.\d{1,32})?([eE][-+]?\d{1,2})?$`)

// checkAttributes refuses JSON that would break the listing for everyone: SQLite
// cannot read deep nesting, and PostgreSQL writes out every digit of 1e100000.
func checkAttributes(attributes []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(attributes))
	decoder.UseNumber()
	depth := 0
	for token, err := decoder.Token(); err == nil; token, err = decoder.Token() {
		switch token {
		case json.Delim('{'), json.Delim('['):
			depth++
		case json.Delim('}'), json.Delim(']'):
			depth--
		}
		if n, ok := token.(json.Number); depth > 8 || ok && !modestNumber.MatchString(n.String()) {
			return problem{http.StatusUnprocessableEntity, "Attributes may nest 8 deep, and hold numbers of 18 digits with exponents of 2."}
		}
	}
	return nil
}

func (s *shop) invalidate(ctx context.Context, tags ...string) {
	// An error means that Redis is away. The write stands, this node has heard,
	// and the others will when Redis is back.
	_ = s.door.Invalidate(ctx, tags...)
}
