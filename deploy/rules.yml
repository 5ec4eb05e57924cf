# Ratios and alerts for `wavecount serve`.
#
# Run: by Prometheus 2.42 against emu, and by promtool against made-up series,
# in the project's tests.
# Not run: against a real GPU's series, or with an Alertmanager.
#
# Each ratio divides two rates, since an average of ratios is not the ratio.
groups:
  - name: wavecount-ratios
    rules:
      - record: device:wavecount_waves:rate1m
        expr: rate(wavecount_waves_total[1m])
      - record: device:wavecount_read_bytes:rate1m
        expr: rate(wavecount_read_bytes_total[1m])
      - record: device:wavecount_written_bytes:rate1m
        expr: rate(wavecount_written_bytes_total[1m])
      - record: device:wavecount_busy:ratio_rate1m
        expr: rate(wavecount_busy_cycles_total[1m]) / (rate(wavecount_elapsed_cycles_total[1m]) > 0)
      - record: job:wavecount_busy:ratio_rate1m
        expr: sum by (job) (rate(wavecount_busy_cycles_total[1m])) / (sum by (job) (rate(wavecount_elapsed_cycles_total[1m])) > 0)
      - record: device:wavecount_instructions_per_wave:ratio_rate1m
        expr: rate(wavecount_instructions_total[1m]) / (rate(wavecount_waves_total[1m]) > 0)
      - record: device:wavecount_instructions_per_read_byte:ratio_rate1m
        expr: rate(wavecount_instructions_total[1m]) / (rate(wavecount_read_bytes_total[1m]) > 0)

  - name: wavecount-health
    rules:
      - alert: WavecountExporterDown
        expr: up{job="wavecount"} == 0
        for: 5m
        annotations:
          summary: "{{ $labels.instance }} does not answer."
      - alert: WavecountDeviceNotCounting
        expr: wavecount_device_up == 0 unless wavecount_device_released == 1
        for: 5m
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.instance }} is not counting. The exporter's log says why."
      - alert: WavecountDeviceLeftReleased
        expr: wavecount_device_released == 1
        for: 6h
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.instance }} was released and not taken back."
      - alert: WavecountFrequentGaps
        expr: increase(wavecount_errors_total{kind=~"lost|stalled"}[1h]) > 3
        annotations:
          summary: "GPU {{ $labels.device }} of {{ $labels.instance }} keeps losing samples, so its rates are too low."
