rule_files: [../../systemd/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'slabd_active_objects{cache="full"}', values: '95x10'}
      - {series: 'slabd_limit_objects{cache="full"}', values: '100x10'}
      - {series: 'slabd_active_objects{cache="roomy"}', values: '80x10'}
      - {series: 'slabd_limit_objects{cache="roomy"}', values: '100x10'}
      - {series: 'slabd_queue_waiting_messages{cache="c",queue="stuck"}', values: '3x10'}
      - {series: 'slabd_queue_taken_messages{cache="c",queue="stuck"}', values: '7x10'}
      - {series: 'slabd_queue_waiting_messages{cache="c",queue="busy"}', values: '200x10'}
      - {series: 'slabd_queue_taken_messages{cache="c",queue="busy"}', values: '7+1x10'}
      - {series: 'slabd_queue_waiting_messages{cache="c",queue="idle"}', values: '0x10'}
      - {series: 'slabd_queue_taken_messages{cache="c",queue="idle"}', values: '7x10'}
      - {series: 'slabd_queue_failed_messages{cache="c",queue="poisoned"}', values: '1x10'}
      - {series: 'slabd_queue_failed_messages{cache="c",queue="idle"}', values: '0x10'}
      - {series: 'slabd_given_way_total{cache="full"}', values: '0 0 3x8'}
      - {series: 'slabd_given_way_total{cache="roomy"}', values: '5x10'}
      - {series: 'slabd_queue_oldest_lease_seconds{cache="c",queue="hung"}', values: '600+60x10'}
      - {series: 'slabd_queue_oldest_lease_seconds{cache="c",queue="busy"}', values: '30x10'}
    alert_rule_test:
      - eval_time: 6m
        alertname: SlabdMessagesFailed
        exp_alerts:
          - exp_labels: {severity: warning, cache: c, queue: poisoned}
            exp_annotations:
              summary: Queue poisoned of cache c has failed messages
              description: '"slabctl receive c poisoned/failed" shows them.'
      - eval_time: 6m
        alertname: SlabdFailedMessagesLost
        exp_alerts:
          - exp_labels: {severity: warning, cache: full}
            exp_annotations:
              summary: Cache full has freed failed messages to make room
              description: A queue with keep-failed never does.
      - eval_time: 6m
        alertname: SlabdLeaseStuck
        exp_alerts:
          - exp_labels: {severity: warning, cache: c, queue: hung}
            exp_annotations:
              summary: A receiver has had a message of queue hung for 15 minutes
              description: '"slabctl holders c --older-than 15min" shows which.'
      - eval_time: 6m
        alertname: SlabdQueueStuck
        exp_alerts:
          - exp_labels: {severity: warning, cache: c, queue: stuck}
            exp_annotations:
              summary: Nobody is receiving from queue stuck of cache c
              description: '"slabctl queues c" shows its receivers and subscribers.'
      - eval_time: 6m
        alertname: SlabdCacheNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, cache: full}
            exp_annotations:
              summary: Cache full is near its limit
              description: '"slabctl holders full" shows who has its objects.'
