package otlp

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"strings"
	"time"

	"go.opentelemetry.io/otel/exporters/otlp/otlptrace"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
)

const (
	endpointVariable       = "OTEL_EXPORTER_OTLP_ENDPOINT"
	tracesEndpointVariable = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"
	tracesPath             = "/v1/traces"
)

// retries are quicker to begin than the library's own, since traces queue up meanwhile.
var retries = otlptracehttp.RetryConfig{
	Enabled: true, InitialInterval: 250 * time.Millisecond, MaxInterval: 10 * time.Second, MaxElapsedTime: time.Minute,
}

// NewClient returns the client for an endpoint, or else for the one that the standard variables name.
// It is nil if there is none: nothing is ever sent to a default address. The client itself reads the
// variables for headers, certificates, compression and the timeout.
func NewClient(endpoint string, getenv func(string) string) (otlptrace.Client, error) {
	source := "--otlp-endpoint"
	if endpoint == "" {
		source = endpointVariable
		if getenv(tracesEndpointVariable) != "" {
			source = tracesEndpointVariable
		}
		endpoint = strings.TrimSpace(getenv(source))
		if endpoint == "" || turnedOff(getenv) {
			return nil, nil
		}
	}
	address, err := parseEndpoint(endpoint)
	if err != nil {
		return nil, fmt.Errorf("%s %w", source, err)
	}
	protocol := cmp.Or(getenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"), getenv("OTEL_EXPORTER_OTLP_PROTOCOL"))
	switch strings.ToLower(strings.TrimSpace(protocol)) {
	case "grpc":
		return otlptracegrpc.NewClient(
			otlptracegrpc.WithEndpointURL(address.String()), otlptracegrpc.WithRetry(otlptracegrpc.RetryConfig(retries))), nil
	case "", "http/protobuf", "http/json":
		// The variable for traces is a whole address. The others are a base, unless they end as a whole one does.
		if source != tracesEndpointVariable && !strings.HasSuffix(address.Path, tracesPath) {
			address.Path = strings.TrimSuffix(address.Path, "/") + tracesPath
		}
		address.Path = cmp.Or(address.Path, "/")
		return otlptracehttp.NewClient(otlptracehttp.WithEndpointURL(address.String()), otlptracehttp.WithRetry(retries)), nil
	}
	return nil, fmt.Errorf("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf, http/json or grpc, not %q", protocol)
}

// isOutage reports whether a request failed without the collector refusing it, so that it is worth sending again.
// The library tells that it has run out of time for its own retries only in words.
func isOutage(err error) bool {
	_, unanswered := errors.AsType[*url.Error](err)
	return unanswered || strings.Contains(err.Error(), "max retry time") || strings.Contains(err.Error(), "exporter export timeout")
}

func turnedOff(getenv func(string) string) bool {
	exporters := strings.ToLower(getenv("OTEL_TRACES_EXPORTER"))
	return strings.EqualFold(getenv("OTEL_SDK_DISABLED"), "true") || exporters != "" && !strings.Contains(exporters, "otlp")
}

// parseEndpoint never repeats the text, which may hold a secret.
func parseEndpoint(endpoint string) (*url.URL, error) {
	address, err := url.Parse(endpoint)
	switch {
	case err != nil, address.Scheme != "http" && address.Scheme != "https", address.Hostname() == "":
		return nil, errors.New("must be a URL that begins with http:// or https://, such as http://collector:4318")
	case address.User != nil, address.RawQuery != "":
		return nil, errors.New("cannot hold a user or a query; put credentials in OTEL_EXPORTER_OTLP_HEADERS")
	}
	return address, nil
}
