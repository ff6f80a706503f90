rule_files: [alerts.yml]
scrape_configs:
  - job_name: sensorfit
    scrape_interval: 5s
    authorization:
      credentials_file: /tokens/token
    static_configs:
      - targets: ["server:8000"]
