# One task for each row of texts.csv. This folder travels with the job, so the nodes need no shared disk.
#
#   job=$(muster submit -f examples/word-count/job.yaml)
#   muster wait "$job" && muster fetch "$job" results
name: word-count
each: texts.csv
upload: .
command: [sh, count.sh, "texts/{{file}}", "{{top}}"]
outputs: [top.txt]
