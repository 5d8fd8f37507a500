-- The site's 2,048 articles, of made-up words. Each takes 1 KiB of a page.
CREATE TABLE articles (id integer PRIMARY KEY, title text NOT NULL, body text NOT NULL);

INSERT INTO articles
SELECT id, format('Article %s', to_char(id, 'FM0000')),
       left((SELECT string_agg(left(md5(id || '.' || word), 2 + word % 8), ' ' ORDER BY word)
             FROM generate_series(1, 160) AS word), 976)
FROM generate_series(1, 2048) AS id;

ANALYZE articles;

-- The site can only read them.
CREATE ROLE "@USER@" LOGIN;

GRANT SELECT ON articles TO "@USER@";
