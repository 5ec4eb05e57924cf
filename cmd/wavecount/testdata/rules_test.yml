rule_files:
  - ../../../deploy/rules.yml
evaluation_interval: 1m

tests:
  # One GPU is busy 10 of 100 cycles and the other 900 of 900: together 91%, not 55%.
  - interval: 15s
    input_series:
      - {series: 'wavecount_busy_cycles_total{job="wavecount",device="0"}', values: 0+150x20}
      - {series: 'wavecount_elapsed_cycles_total{job="wavecount",device="0"}', values: 0+1500x20}
      - {series: 'wavecount_busy_cycles_total{job="wavecount",device="1"}', values: 0+13500x20}
      - {series: 'wavecount_elapsed_cycles_total{job="wavecount",device="1"}', values: 0+13500x20}
      - {series: 'wavecount_waves_total{device="0"}', values: 0+15x20}
      - {series: 'wavecount_instructions_total{device="0"}', values: 0+300x20}
      - {series: 'wavecount_waves_total{device="idle"}', values: 7+0x20}
      - {series: 'wavecount_instructions_total{device="idle"}', values: 7+0x20}
    promql_expr_test:
      - expr: round(100 * job:wavecount_busy:ratio_rate1m)
        eval_time: 3m
        exp_samples: [{labels: '{job="wavecount"}', value: 91}]
      - expr: round(device:wavecount_instructions_per_wave:ratio_rate1m)
        eval_time: 3m
        exp_samples: [{labels: '{device="0"}', value: 20}]

  # A device that was released on purpose raises no alarm.
  - interval: 1m
    input_series:
      - {series: 'wavecount_device_up{instance="a",device="0"}', values: 0+0x10}
      - {series: 'wavecount_device_released{instance="a",device="0"}', values: 0+0x10}
      - {series: 'wavecount_device_up{instance="a",device="1"}', values: 0+0x10}
      - {series: 'wavecount_device_released{instance="a",device="1"}', values: 1+0x10}
    alert_rule_test:
      - alertname: WavecountDeviceNotCounting
        eval_time: 8m
        exp_alerts:
          - exp_labels: {instance: a, device: "0"}
            exp_annotations: {summary: "GPU 0 of a is not counting. The exporter's log says why."}
