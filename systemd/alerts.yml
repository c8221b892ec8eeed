groups:
  - name: slabd
    rules:
      - alert: SlabdCacheNearLimit
        expr: slabd_active_objects / slabd_limit_objects > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: 'Cache {{ $labels.cache }} is near its limit'
          description: '"slabctl holders {{ $labels.cache }}" shows who has its objects.'
