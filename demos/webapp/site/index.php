<?php
// /?articles=N is a page of the first N articles, read from the database for each request.
$range = ['options' => ['min_range' => 1, 'max_range' => 2048]];
$count = filter_var($_GET['articles'] ?? 2, FILTER_VALIDATE_INT, $range);
if ($count === false) {
    http_response_code(400);
    exit("articles must be a number from 1 to 2048\n");
}

$database = pg_pconnect('dbname=postgres');
$articles = pg_query_params($database, 'SELECT title, body FROM articles WHERE id <= $1 ORDER BY id', [$count]);

echo "<!DOCTYPE html>\n<title>Articles</title>\n";
while ([$title, $body] = pg_fetch_row($articles)) {
    echo '<article><h2>', htmlspecialchars($title), '</h2><p>', htmlspecialchars($body), "</p></article>\n";
}
