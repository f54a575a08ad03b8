package bench

import (
	"slices"
	"testing"
	"time"
)

func TestParseSize(t *testing.T) {
	for text, want := range map[string]Size{
		"0": {}, "8": {Bytes: 8}, "8B": {Bytes: 8}, "32k": {Bytes: 32 << 10}, "1MB": {Bytes: 1 << 20},
		"1MiB": {Bytes: 1 << 20}, "1.5G": {Bytes: 3 << 29}, "16M:10": {16 << 20, 10},
	} {
		if got, err := ParseSize(text); got != want || err != nil {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "K", "-1", "1T", "1e3", "NaN", "1iB", "99999G", "1K:", "1K:0", "1K:x"} {
		if got, err := ParseSize(text); err == nil {
			t.Errorf("%q is taken as %v", text, got)
		}
	}
}

func TestSweep(t *testing.T) {
	for _, c := range []struct {
		first, last, step, factor int
		want                      []int // nil: an error
	}{
		{8, 100, 1, 2, []int{8, 16, 32, 64}},
		{0, 4, 1, 2, []int{0, 1, 2, 4}},
		{8, 28, 10, 0, []int{8, 18, 28}},
		{8, 8, 0, 0, []int{8}},
		{1 << 30, 1 << 40, 0, 1 << 62, []int{1 << 30}},
		{9, 8, 1, 0, nil},
		{1, 8, 0, 1, nil},
		{1, 8, 1, -2, nil},
		{1, 1 << 30, 1, 0, nil},
	} {
		sizes, err := Sweep(c.first, c.last, c.step, c.factor)
		same := slices.EqualFunc(sizes, c.want, func(s Size, bytes int) bool { return s.Bytes == bytes })
		if !same || (err != nil) != (c.want == nil) {
			t.Errorf("%v: got %v, %v", c, sizes, err)
		}
	}
}

func TestTimeIsTheMedianOfTheSlowestRank(t *testing.T) {
	if got := median(slowest([][]time.Duration{{10, 90, 10, 20}, {30, 10, 50, 10}})); got != 40 {
		t.Errorf("got %v, want the median of 30, 90, 50 and 20", got)
	}
}
