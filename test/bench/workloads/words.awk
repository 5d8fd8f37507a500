# Counts words and pairs of words, matches and rewrites each line, and prints a summary.
{
    for (field = 1; field <= NF; field++) {
        count[$field]++
        letters += length($field)
        if (field > 1 && length($field) < 4) pairs[$(field - 1), $field]++
    }
    if ($0 ~ /(th|sh)[aeiou]+n/) matching++
    replaced += gsub(/e[a-z]t/, "-")
}

END {
    for (word in count) {
        distinct++
        entropy -= count[word] * log(count[word])
    }
    for (pair in pairs) distinct_pairs++
    printf "%d %d %d %d %d %d %.6g\n", NR, letters, distinct, distinct_pairs, matching, replaced, entropy
}
