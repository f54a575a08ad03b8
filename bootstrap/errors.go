package bootstrap

import (
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/goccl/goccl/fault"
)

func failure(kind error, rank int, peers []int, format string, args ...any) *fault.Error {
	return &fault.Error{Kind: kind, Rank: rank, Peers: peers, Detail: fmt.Sprintf(format, args...)}
}

// nameRanks writes ascending ranks as "rank 3" or "ranks 1, 4-7".
func nameRanks(ranks []int) string {
	if len(ranks) == 1 {
		return "rank " + strconv.Itoa(ranks[0])
	}
	var runs []string
	for len(ranks) > 0 && len(runs) < 32 {
		n := 1
		for n < len(ranks) && ranks[n] == ranks[0]+n {
			n++
		}
		run := strconv.Itoa(ranks[0])
		if n > 1 {
			run += "-" + strconv.Itoa(ranks[n-1])
		}
		runs, ranks = append(runs, run), ranks[n:]
	}
	if len(ranks) > 0 {
		runs = append(runs, fmt.Sprintf("and %d more", len(ranks)))
	}
	return "ranks " + strings.Join(runs, ", ")
}

func nameHub(hosts []int) string {
	if len(hosts) == 0 {
		return "the process that made the ID"
	}
	return "the process of " + nameRanks(hosts)
}

// faultOf returns the failure inside err. Any other error becomes an abort by rank.
func faultOf(rank int, err error) *fault.Error {
	if e, ok := errors.AsType[*fault.Error](err); ok {
		return e
	}
	if err == nil {
		return failure(fault.ErrAborted, rank, nil, "no reason given")
	}
	return &fault.Error{Kind: fault.ErrAborted, Rank: rank, Detail: err.Error(), Cause: err}
}
