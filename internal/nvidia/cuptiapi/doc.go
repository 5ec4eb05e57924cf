// Package cuptiapi binds CUPTI without cgo: its host API, which needs no GPU,
// the range profiler, PM sampling and the callback subscription.
package cuptiapi
