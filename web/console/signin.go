package console

import (
	"net/http"
	"net/url"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/access"
)

type signInForm struct {
	Next    string
	Refused bool
}

// signInPage stands in for the page that a stranger asked for, and leads back to it.
func signInPage(r *http.Request, refused bool) page {
	form := signInForm{Next: r.PostForm.Get("next"), Refused: refused}
	if r.Method == http.MethodGet {
		form.Next = r.URL.RequestURI()
	}
	return page{template: "signin", Title: "Sign in", Data: form, failure: wire.Errorf(access.Unauthorized, "sign in")}
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, 64<<10)
	if !c.Tokens.SignIn(w, r, r.PostFormValue("token")) {
		c.render(&request{Request: r, ctx: access.WithRole(r.Context(), access.Stranger)}, signInPage(r, true)).write(w)
		return
	}
	http.Redirect(w, r, localOr(r.PostFormValue("next"), "/"), http.StatusSeeOther)
}

func signOut(w http.ResponseWriter, r *http.Request) {
	access.SignOut(w, r)
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// localOr returns an address from a form if it stays on this site. Browsers read \ as /.
func localOr(address, fallback string) string {
	if _, err := url.Parse(address); err != nil || !strings.HasPrefix(address, "/") || strings.HasPrefix(address, "//") || strings.Contains(address, `\`) {
		return fallback
	}
	return address
}
