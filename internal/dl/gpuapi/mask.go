package gpuapi

// MaskError is the cause when a runtime has no GPU because variables such as CUDA_VISIBLE_DEVICES
// hide them all. Its text names the variables with their values.
type MaskError string

func (e MaskError) Error() string { return string(e) }
