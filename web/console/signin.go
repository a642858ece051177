package console

import (
	"mime"
	"net/http"
	"net/url"
	"strings"

	"github.com/rp-dag/rp-dag/client/wire"
	"github.com/rp-dag/rp-dag/web/access"
	"github.com/rp-dag/rp-dag/web/api"
)

// maxStrangersForm is as much as is read from a caller who has not signed in.
const maxStrangersForm = 2 << 20

// heldField marks a sign-in that carries a form which was sent after its session had ended.
const heldField = "held"

type signInForm struct {
	Next, Refusal string
	// Held is that form. It goes on to Next with the sign-in, so that nothing typed is lost.
	Held url.Values
}

// signInPage stands in for the page that a stranger asked for, and leads back to it.
func signInPage(r *http.Request) page {
	form := signInForm{Next: r.URL.RequestURI()}
	if r.Method != http.MethodGet {
		r.Body = http.MaxBytesReader(nil, r.Body, maxStrangersForm)
		kind, _, _ := mime.ParseMediaType(r.Header.Get("Content-Type"))
		if kind == "application/x-www-form-urlencoded" && r.ParseForm() == nil {
			form.hold(r.PostForm)
		} else {
			form.Next = "/"
		}
	}
	return form.page(wire.Errorf(access.Unauthorized, "sign in"))
}

func (f *signInForm) hold(fields url.Values) {
	fields.Del("token")
	fields.Del("next")
	fields.Set(heldField, "1")
	f.Held = fields
}

func (f *signInForm) page(failure error) page {
	return page{template: "signin", Title: "Sign in", Data: f, failure: failure}
}

// showSignIn answers the address that a refused sign-in leaves in the browser.
func (c *Console) showSignIn(w http.ResponseWriter, r *http.Request) {
	if access.RoleOf(r.Context()) != access.Stranger {
		http.Redirect(w, r, "/", http.StatusSeeOther)
		return
	}
	c.render(asStranger(r), (&signInForm{Next: "/"}).page(nil)).write(w)
}

func asStranger(r *http.Request) *request {
	return &request{Request: r, ctx: access.WithRole(r.Context(), access.Stranger)}
}

func (c *Console) signIn(w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, maxStrangersForm)
	if err := r.ParseForm(); err != nil {
		c.render(asStranger(r), errorPage(asStranger(r), api.BodyError(err))).write(w)
		return
	}
	form := signInForm{Next: localOr(r.PostForm.Get("next"), "/")}
	role, err := c.Gate.Check(r, r.PostForm.Get("token"))
	if r.PostForm.Has(heldField) {
		form.hold(r.PostForm)
	}
	switch {
	case err != nil:
	case role == access.Stranger:
		err = wire.Errorf(access.Unauthorized, "that is not one of this worker’s tokens")
	case role == access.Reader && form.Held != nil:
		err = wire.Errorf(access.Forbidden, "that token may only read, and your change needs the other")
	}
	if err != nil {
		form.Refusal = err.Error()
		c.render(asStranger(r), form.page(err)).write(w)
		return
	}
	c.Gate.SignIn(w, r, role)
	if form.Held != nil {
		// This status makes the browser send the same form on.
		http.Redirect(w, r, form.Next, http.StatusTemporaryRedirect)
		return
	}
	http.Redirect(w, r, form.Next, http.StatusSeeOther)
}

func (c *Console) signOut(w http.ResponseWriter, r *http.Request) {
	if err := c.Gate.SignOut(w, r); err != nil {
		err = wire.Errorf(wire.Internal, "You are signed out, but after a restart a copy of your cookie may work again: %v", err)
		c.render(asStranger(r), errorPage(asStranger(r), err)).write(w)
		return
	}
	http.Redirect(w, r, "/", http.StatusSeeOther)
}

// localOr returns an address from a form if it stays on this site. Browsers read \ as /.
func localOr(address, fallback string) string {
	_, err := url.Parse(address)
	if err != nil || !strings.HasPrefix(address, "/") || strings.HasPrefix(address, "//") || strings.Contains(address, `\`) {
		return fallback
	}
	return address
}
