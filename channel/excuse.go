package channel

import (
	"errors"
)

// excuse tells a peer why this rank cannot go on. The zero value says that it can.
type excuse struct {
	Failure string `json:",omitempty"`
	Refusal bool   `json:",omitempty"` // the failure matches errors.ErrUnsupported
}

func excuseFor(cause error) excuse {
	// The space tells an error with no text from none.
	return excuse{clip(cause.Error()) + " ", errors.Is(cause, errors.ErrUnsupported)}
}

// asError words an excuse that is not empty for the rank that received it.
func (e excuse) asError(what string) error {
	return &remoteError{what + ": " + e.Failure[:len(e.Failure)-1], e.Refusal}
}

type remoteError struct {
	text    string
	refusal bool
}

func (e *remoteError) Error() string        { return e.text }
func (e *remoteError) Is(target error) bool { return e.refusal && target == errors.ErrUnsupported }

func clip(text string) string { return text[:min(len(text), maxText)] }
