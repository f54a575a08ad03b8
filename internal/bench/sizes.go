package bench

import (
	"fmt"
	"math"
	"regexp"
	"strconv"
	"strings"
)

const (
	maxBytes = 1 << 40
	maxSizes = 100_000
)

// Size is one point of a sweep.
type Size struct {
	Bytes int
	Iters int // calls to time; 0: as many as for the other sizes
}

var sizePattern = regexp.MustCompile(`^(\d+\.?\d*|\.\d+)\s*(?:([KMG])I?)?B?$`)

// ParseBytes reads a size such as 4096, 32K, 1.5G or 1MiB. The units are powers of 1024.
func ParseBytes(text string) (int, error) {
	parts := sizePattern.FindStringSubmatch(strings.ToUpper(strings.TrimSpace(text)))
	if parts == nil {
		return 0, fmt.Errorf("%q is not a size; use a number with an optional K, M or G, as in 32K or 1.5G", text)
	}
	number, err := strconv.ParseFloat(parts[1], 64)
	if parts[2] != "" {
		number = math.Ldexp(number, 10*(1+strings.Index("KMG", parts[2])))
	}
	if err != nil || number > maxBytes {
		return 0, fmt.Errorf("the size %q is too large; use at most %s", text, FormatBytes(maxBytes))
	}
	return int(number), nil
}

// FormatBytes writes a size in the largest unit that divides it.
func FormatBytes(n int) string {
	unit := "B"
	for _, next := range []string{"KiB", "MiB", "GiB"} {
		if n == 0 || n%1024 != 0 {
			break
		}
		n, unit = n/1024, next
	}
	return fmt.Sprintf("%d %s", n, unit)
}

// ParseSize reads SIZE or SIZE:ITERS.
func ParseSize(text string) (size Size, err error) {
	bytes, iters, found := strings.Cut(text, ":")
	if found {
		if size.Iters, err = strconv.Atoi(iters); err != nil || size.Iters < 1 {
			return size, fmt.Errorf("%q has no number of calls after its colon; use a positive one, as in 16M:10", text)
		}
	}
	size.Bytes, err = ParseBytes(bytes)
	return size, err
}

// Sweep lists the sizes from first up to last. Each is factor times the one before if factor is
// above 1, and otherwise step more.
func Sweep(first, last, step, factor int) ([]Size, error) {
	switch {
	case first > last:
		return nil, fmt.Errorf("the smallest size, %s, is above the largest, %s; set both -b and -e", FormatBytes(first), FormatBytes(last))
	case factor < 0:
		return nil, fmt.Errorf("the step factor is %d; use 2 or more", factor)
	case factor <= 1 && step < 1 && first < last:
		return nil, fmt.Errorf("a step of %d bytes never reaches the largest size; set -i or -f", step)
	}
	var sizes []Size
	for size := first; size <= last; {
		if sizes = append(sizes, Size{Bytes: size}); len(sizes) > maxSizes {
			return nil, fmt.Errorf("the sweep has over %d sizes; use a larger step with -i, or -f 2", maxSizes)
		}
		if factor > 1 {
			size = max(size*min(factor, last/max(size, 1)+1), 1)
		} else {
			size += max(step, 1)
		}
	}
	return sizes, nil
}
