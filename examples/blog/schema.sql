CREATE TABLE IF NOT EXISTS users (id bigserial PRIMARY KEY, name text NOT NULL UNIQUE, last_seen timestamptz);
CREATE TABLE IF NOT EXISTS articles (id bigserial PRIMARY KEY, author_id bigint NOT NULL REFERENCES users, title text NOT NULL);
CREATE TABLE IF NOT EXISTS comments (
	id bigserial PRIMARY KEY,
	article_id bigint NOT NULL REFERENCES articles ON DELETE CASCADE,
	author_id bigint NOT NULL REFERENCES users,
	body text NOT NULL
);
CREATE INDEX IF NOT EXISTS comments_by_article ON comments (article_id);

INSERT INTO users (name) VALUES ('editor') ON CONFLICT DO NOTHING;
INSERT INTO articles (author_id, title)
SELECT id, title FROM users, unnest('{First post, Second post}'::text[]) title
WHERE name = 'editor' AND NOT EXISTS (SELECT FROM articles);
