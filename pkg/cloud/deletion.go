package cloud

import (
	"errors"
	"fmt"
)

// ErrDeletionUnconfirmed is wrapped by an error for a resource that was not found, when the backend
// may have searched the wrong project, region or cloud. A delete or unpublish must then fail, or it
// would leak the resource. The core lets an operator override that for one ID.
var ErrDeletionUnconfirmed = errors.New("cannot confirm the deletion")

// UnconfirmedDeletionf returns an ErrPrecondition that wraps ErrDeletionUnconfirmed.
func UnconfirmedDeletionf(format string, args ...any) error {
	return ErrPrecondition.Errorf("%w: %w", ErrDeletionUnconfirmed, fmt.Errorf(format, args...))
}
