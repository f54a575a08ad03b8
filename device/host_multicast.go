package device

import (
	"errors"
	"fmt"
	"os"
)

var errHostMulticast = fmt.Errorf("%w: the host device has no multicast; that takes GPUs joined by an NVSwitch", errors.ErrUnsupported)

func (*hostDevice) NewMulticast(int, int) (Multicast, *os.File, error) {
	return nil, nil, errHostMulticast
}

func (*hostDevice) ImportMulticast(*os.File, int) (Multicast, error) { return nil, errHostMulticast }
