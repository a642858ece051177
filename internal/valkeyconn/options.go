package valkeyconn

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"
	"time"

	"github.com/valkey-io/valkey-go"
)

// Credentials are what a URL cannot say, or is better not made to. They win over the URL's.
type Credentials struct {
	User, Password                 string
	SentinelUser, SentinelPassword string
	// These are files.
	CA, Cert, Key string
}

// Options turns a Valkey or Redis URL and credentials into client options. Its errors never quote the
// URL, which may hold a password.
func Options(address string, c Credentials) (valkey.ClientOption, error) {
	option, err := valkey.ParseURL(address)
	// With a bare "?" or "#" in a password, the part before it would pass for the host.
	if u, _ := url.Parse(address); err != nil || strings.Contains(u.RawQuery+u.Fragment, "@") {
		return option, errors.New(`--valkey must be "embedded" or a URL such as valkey://user:password@host:6379/0, with the password percent-encoded`)
	}
	option.Username, option.Password = cmp.Or(c.User, option.Username), cmp.Or(c.Password, option.Password)
	option.DisableCache = true
	// Callers retry whole steps, and report the cause meanwhile.
	option.DisableRetry = true
	option.Dialer.Timeout = cmp.Or(option.Dialer.Timeout, probeTimeout)
	if err := c.secure(option.TLSConfig); err != nil {
		return option, err
	}
	if option.Sentinel.MasterSet == "" {
		if c.SentinelUser+c.SentinelPassword != "" {
			return option, errors.New("credentials for Sentinel need a --valkey URL with ?master_set=<name>")
		}
		return option, nil
	}
	if option.TLSConfig != nil {
		// Sentinels and primaries are different hosts, and each must prove its own name.
		option.TLSConfig.ServerName = ""
	}
	option.Sentinel.Username, option.Sentinel.Password = c.SentinelUser, c.SentinelPassword
	option.Sentinel.Dialer, option.Sentinel.TLSConfig = option.Dialer, option.TLSConfig
	// A failover is announced once, and the announcement can be missed.
	option.Sentinel.TopologyRefreshInterval = 5 * time.Second
	return option, nil
}

// secure adds the certificates to the settings of a valkeys:// URL.
func (c Credentials) secure(config *tls.Config) error {
	switch {
	case config == nil && c.CA+c.Cert+c.Key != "":
		return errors.New("--valkey-ca, --valkey-cert and --valkey-key need a valkeys:// URL in --valkey")
	case (c.Cert == "") != (c.Key == ""):
		return errors.New("--valkey-cert and --valkey-key go together")
	}
	if c.CA != "" {
		config.RootCAs = x509.NewCertPool()
		if pem, err := os.ReadFile(c.CA); err != nil || !config.RootCAs.AppendCertsFromPEM(pem) {
			return fmt.Errorf("--valkey-ca must be a readable file of PEM certificates, and %s is not", c.CA)
		}
	}
	if c.Cert == "" {
		return nil
	}
	// Read for each connection, so that a renewed certificate needs no restart.
	config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(c.Cert, c.Key)
		if err != nil {
			// The cause is left out, in case the key itself was given for its path.
			return nil, errors.New("--valkey-cert and --valkey-key must be readable PEM files of a certificate and its key")
		}
		return &pair, nil
	}
	_, err := config.GetClientCertificate(nil)
	return err
}
