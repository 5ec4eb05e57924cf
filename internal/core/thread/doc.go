// Package thread identifies OS threads.
package thread
