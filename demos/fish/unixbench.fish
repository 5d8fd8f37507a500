# Many short commands, in the manner of UnixBench's shell test.
#
# Usage: fish unixbench.fish ROUNDS
# It works in the current directory, leaves nothing there, and prints one line for each round.

for line in (seq 60)
    echo "line "(math $line x 7919 % 1000)" of the text is among the others"
end >text

for round in (seq $argv[1])
    echo "the last line is round $round" | sort - text >sorted
    od sorted | sort -n -k 1 >dump
    grep the sorted | tee found | wc >counts
    read --local counted <counts
    echo "round $round:" (string split --no-empty " " $counted) (wc -l <dump)
    rm sorted dump found counts
end
rm text
