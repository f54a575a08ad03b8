package settings

import (
	"cmp"
	"fmt"
	"os"
	"strconv"
	"time"
)

const (
	// DefaultTimeout is the longest wait for a live peer, unless one is set.
	DefaultTimeout = 10 * time.Minute
	// NoTimeout outlasts any job, and can still be added to a time.
	NoTimeout = 100 * 365 * 24 * time.Hour

	defaultWarnAfter = time.Minute
)

// Timeout returns the value of GOCCL_TIMEOUT, or 0.
func Timeout() (time.Duration, error) { return duration("GOCCL_TIMEOUT") }

// WarnAfter returns how long a wait for a peer lasts before it is first logged.
func WarnAfter() (time.Duration, error) {
	after, err := duration("GOCCL_WARN_AFTER")
	if after < 0 {
		return 0, fmt.Errorf("GOCCL_WARN_AFTER is %v; use a positive time, or leave it unset", after)
	}
	return min(cmp.Or(after, defaultWarnAfter), NoTimeout/10), err
}

// WarningGap returns the time from a warning, given when a wait had lasted waited, to the next.
// first is from [WarnAfter].
func WarningGap(first, waited time.Duration) time.Duration { return min(waited, 10*first) }

func duration(name string) (time.Duration, error) {
	text, unit := cmp.Or(os.Getenv(name), "0"), ""
	if _, err := strconv.ParseFloat(text, 64); err == nil {
		unit = "s"
	}
	d, err := time.ParseDuration(text + unit)
	if err != nil {
		return 0, fmt.Errorf("%s is %q; use seconds, or a duration such as 90s or 5m", name, text)
	}
	return d, nil
}
