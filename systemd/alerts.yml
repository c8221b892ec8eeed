groups:
  - name: slabd
    rules:
      - alert: SlabdCacheNearLimit
        expr: slabd_active_objects / slabd_limit_objects > 0.9 or slabd_used_bytes / (slabd_limit_bytes > 0) > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} is near its limit'
          description: '"slabctl holders {{ $labels.cache }}" shows who has its objects.'
      - alert: SlabdQueueStuck
        expr: min_over_time(slabd_queue_waiting_messages[5m]) > 0 and changes(slabd_queue_taken_messages[5m]) == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Nobody is receiving from queue {{ $labels.queue }} of cache {{ $labels.cache }}'
          description: '"slabctl queues {{ $labels.cache }}" shows its receivers and subscribers.'
      - alert: SlabdMessagesFailed
        expr: slabd_queue_failed_messages > 0
        labels:
          severity: warning
        annotations:
          summary: 'Queue {{ $labels.queue }} of cache {{ $labels.cache }} has failed messages'
          description: '"slabctl receive {{ $labels.cache }} {{ $labels.queue }}/failed" shows them.'
      - alert: SlabdFailedMessagesLost
        expr: increase(slabd_given_way_total[1h]) > 0
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} has freed failed messages to make room'
          description: 'A queue with keep-failed never does.'
      - alert: SlabdLeaseStuck
        expr: slabd_queue_oldest_lease_seconds > 900
        labels:
          severity: warning
        annotations:
          summary: 'A receiver has had a message of queue {{ $labels.queue }} for 15 minutes'
          description: '"slabctl holders {{ $labels.cache }} --older-than 15min" shows which.'
