package frame

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
)

// RedirectPath is the path prefix of a [Redirector]'s locations.
const RedirectPath = "/redirected"

// Redirector is a gateway that redirects some requests to a location that it serves too.
type Redirector struct {
	// Next receives the requests that are not redirected, and those that followed a redirect.
	Next   http.RoundTripper
	Status int
	// Origin is the location's scheme and host. If it is empty, the origin does not change.
	Origin string
	// Matches selects the requests to redirect.
	Matches func(*http.Request) bool
	// RedirectCount counts the redirects sent, and FollowCount those that the client followed.
	RedirectCount, FollowCount atomic.Int64
}

// RoundTrip implements http.RoundTripper.
func (r *Redirector) RoundTrip(request *http.Request) (*http.Response, error) {
	if path, isRedirected := strings.CutPrefix(request.URL.Path, RedirectPath); isRedirected {
		r.FollowCount.Add(1)
		request = request.Clone(request.Context())
		request.URL.Path, request.URL.RawPath = path, ""
		return r.Next.RoundTrip(request)
	}
	if !r.Matches(request) {
		return r.Next.RoundTrip(request)
	}
	r.RedirectCount.Add(1)
	recorder := httptest.NewRecorder()
	http.Redirect(recorder, request, r.Origin+RedirectPath+request.URL.RequestURI(), r.Status)
	response := recorder.Result()
	response.Request = request
	return response, nil
}
