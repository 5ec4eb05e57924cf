//go:build !(linux && amd64)

package sdk

// Recipe is empty here, where there is no ROCm.
func Recipe() string { return "" }
