# shellcheck shell=bash
# Slurm, against which the rule for ranks is tested. The test starts its own daemons.
apt_install slurmctld slurmd slurm-client
