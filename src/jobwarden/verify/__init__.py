"""`jobwarden gpus verify`: known loads on the GPU of a job, against what the driver and the daemons count."""
