package main

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"strconv"
	"strings"

	"github.com/doorstep/doorstep"
)

type product struct {
	ID    int64  `json:"id"`
	Name  string `json:"name"`
	Price int64  `json:"price"`
}

const (
	pageSize   = 20
	listingTag = "products"
)

func productTag(id int64) string { return fmt.Sprint("product:", id) }

func (s *shop) listProducts(w http.ResponseWriter, r *http.Request) error {
	page, err := strconv.ParseInt(cmp.Or(r.URL.Query().Get("page"), "1"), 10, 32)
	if err != nil || page < 1 {
		return problem{http.StatusBadRequest, "page must be a whole number, 1 or more."}
	}
	doorstep.Tag(r.Context(), listingTag)
	s.log.Info("query", "for", "listing", "page", page)
	rows, err := s.db.QueryContext(r.Context(),
		`SELECT id, name, price FROM products ORDER BY id LIMIT $1 OFFSET $2`, pageSize, (page-1)*pageSize)
	if err != nil {
		return err
	}
	defer rows.Close()
	products := []product{}
	for rows.Next() {
		var p product
		if err := rows.Scan(&p.ID, &p.Name, &p.Price); err != nil {
			return err
		}
		products = append(products, p)
	}
	if err := rows.Err(); err != nil {
		return err
	}
	return writeJSON(w, products)
}

func (s *shop) getProduct(w http.ResponseWriter, r *http.Request) error {
	id, err := pathID(r)
	if err != nil {
		return err
	}
	doorstep.Tag(r.Context(), productTag(id))
	s.log.Info("query", "for", "product", "id", id)
	p := product{ID: id}
	err = s.db.QueryRowContext(r.Context(), `SELECT name, price FROM products WHERE id = $1`, id).Scan(&p.Name, &p.Price)
	if err != nil {
		return err
	}
	return writeJSON(w, p)
}

// getDeal answers with the cheapest product.
func (s *shop) getDeal(w http.ResponseWriter, r *http.Request) error {
	doorstep.Tag(r.Context(), listingTag)
	s.log.Info("query", "for", "deal")
	var p product
	err := s.db.QueryRowContext(r.Context(), `SELECT id, name, price FROM products ORDER BY price, id LIMIT 1`).Scan(&p.ID, &p.Name, &p.Price)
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
	p, err := readJSON[product](w, r)
	if err != nil {
		return err
	}
	if strings.TrimSpace(p.Name) == "" || p.Price < 0 {
		return problem{http.StatusUnprocessableEntity, "A product needs a name, and a price of 0 or more cents."}
	}
	s.log.Info("query", "for", "saving a product", "id", id)
	err = s.db.QueryRowContext(r.Context(),
		`UPDATE products SET name = $1, price = $2 WHERE id = $3 RETURNING id`, p.Name, p.Price, id).Scan(&p.ID)
	// Before answering, and whatever the database said: an error can follow a commit.
	s.invalidate(r.Context(), productTag(id), listingTag)
	if err != nil {
		return err
	}
	return writeJSON(w, p)
}

func (s *shop) invalidate(ctx context.Context, tags ...string) {
	// An error means that Redis is away. The write stands, this node has heard,
	// and the others will when Redis is back.
	_ = s.door.Invalidate(ctx, tags...)
}
