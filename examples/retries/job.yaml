# Task 1 works at once. Task 2 fails its first attempt, and task 3 hangs in it. Both work the second time.
#
#   muster run -f examples/retries/job.yaml
name: retries
array: 1-3
retries: 2
timeout: 2s
command: |
  case {{index}}.$MUSTER_ATTEMPT in
    2.1) echo "a passing fault" >&2; exit 1 ;;
    3.1) sleep 600 ;;
  esac
  echo "task {{index}} worked in attempt $MUSTER_ATTEMPT"
