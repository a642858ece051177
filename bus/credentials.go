package bus

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"os"
	"strings"

	"github.com/nats-io/nats.go"
)

// Credentials say who the worker or the CLI is to NATS, and whom it trusts. The embedded server
// demands the same token, password or NKey of every client.
type Credentials struct {
	Token          string
	User, Password string
	// These are files.
	Creds, NKey   string
	CA, Cert, Key string
}

// options reads each file once, so that a wrong path is an error now. Credentials and certificates
// are read again at each reconnect, and so may be replaced under a running worker.
func (c Credentials) options() ([]nats.Option, error) {
	if err := c.check(); err != nil {
		return nil, err
	}
	options := []nats.Option{nats.Token(c.Token), nats.UserInfo(c.User, c.Password)}
	if c.Creds != "" {
		if _, err := os.Stat(c.Creds); err != nil {
			return nil, unusable("--nats-creds", "credentials")
		}
		options = append(options, nats.UserCredentials(c.Creds))
	}
	if c.NKey != "" {
		nkey, err := nats.NkeyOptionFromSeed(c.NKey)
		if err != nil {
			return nil, unusable("--nats-nkey", "user's NKey seed")
		}
		options = append(options, nkey)
	}
	if c.CA != "" {
		options = append(options, nats.RootCAs(c.CA))
	}
	if c.Cert != "" {
		if _, err := os.Stat(c.Key); err != nil {
			return nil, unusable("--nats-key", "certificate's key")
		}
		options = append(options, nats.ClientCert(c.Cert, c.Key))
	}
	if _, err := apply(options); err != nil {
		return nil, fmt.Errorf("the NATS credentials or certificates cannot be used: %w", err)
	}
	return options, nil
}

// unusable does not quote the flag's value, in case the secret itself was given for its path.
func unusable(flag, content string) error {
	return fmt.Errorf("%s must be the path of a readable file that holds the %s", flag, content)
}

func (c Credentials) check() error {
	var ways int
	for _, way := range []string{c.Token, c.User, c.Creds, c.NKey} {
		if way != "" {
			ways++
		}
	}
	switch {
	case ways > 1:
		return errors.New("give only one of --nats-token, --nats-user, --nats-creds and --nats-nkey")
	case (c.User == "") != (c.Password == ""):
		return errors.New("--nats-user and --nats-password go together")
	case (c.Cert == "") != (c.Key == ""):
		return errors.New("--nats-cert and --nats-key go together")
	}
	return nil
}

func apply(options []nats.Option) (applied nats.Options, err error) {
	for _, option := range options {
		err = cmp.Or(err, option(&applied))
	}
	return applied, err
}

// Dial connects to the configured servers with the configured credentials. Its errors never quote a
// URL, which may hold a password.
func Dial(config Config, options ...nats.Option) (*nats.Conn, error) {
	credentials, err := config.Credentials.options()
	if err != nil {
		return nil, err
	}
	if err := checkURLs(config.URL); err != nil {
		return nil, err
	}
	if strings.ContainsAny(config.Domain, ".*> \t\r\n") {
		return nil, fmt.Errorf("--nats-domain must be one word without dots or wildcards, not %q", config.Domain)
	}
	always := []nats.Option{
		nats.MaxReconnects(-1),
		// Credentials that are refused now may be put right on the server.
		nats.IgnoreAuthErrorAbort(),
		// Stream messages arrive on an inbox too. With a prefix, other users can be denied them.
		nats.CustomInboxPrefix("_INBOX.rp-dag"),
	}
	conn, err := nats.Connect(config.URL, append(append(always, credentials...), options...)...)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrUnreachable, err)
	}
	return conn, nil
}

// ErrUnreachable tells a server that is down or refuses from a wrong flag.
var ErrUnreachable = errors.New("cannot reach NATS")

// checkURLs also refuses a password with a bare "/", "?" or "#", part of which would pass for the host.
func checkURLs(list string) error {
	for one := range strings.SplitSeq(list, ",") {
		if one = strings.TrimSpace(one); one == "" {
			continue
		}
		if !strings.Contains(one, "://") {
			one = "nats://" + one
		}
		u, err := url.Parse(one)
		if err != nil || u.Host == "" || strings.Contains(u.Path+u.RawQuery+u.Fragment, "@") || !natsSchemes[u.Scheme] {
			return errors.New("--nats must be one or more URLs such as nats://host:4222, separated by commas, " +
				"with any password percent-encoded")
		}
	}
	return nil
}

var natsSchemes = map[string]bool{"nats": true, "tls": true, "ws": true, "wss": true}
