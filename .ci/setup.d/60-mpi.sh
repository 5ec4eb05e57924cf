# Open MPI, to measure a program of several ranks.
apt_install openmpi-bin libopenmpi-dev
