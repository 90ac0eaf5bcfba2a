name: sum
command: |
  sum=0
  for file in *.square; do sum=$((sum + $(cat "$file"))); done
  echo "the squares add up to $sum"
