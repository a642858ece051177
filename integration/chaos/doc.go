// Package chaos kills the worker and its servers under load, and compares what is left with models.
package chaos
