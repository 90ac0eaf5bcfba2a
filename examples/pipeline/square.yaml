name: square
array: 1-10
command: echo $(($MUSTER_TASK_INDEX * $MUSTER_TASK_INDEX)) > {{index}}.square
