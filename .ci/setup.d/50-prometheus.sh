# Prometheus and promtool, for the tests of `wavecount serve`.
apt_install prometheus
