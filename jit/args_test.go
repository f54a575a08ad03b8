package jit

import (
	"bytes"
	"debug/elf"
	"math"
	"testing"
)

// handle is struct { unsigned a; void* p; unsigned b; }.
type handle struct {
	a, b uint32
	p    uintptr
}

func (h *handle) PackArg(args *Args) {
	args.Align(8)
	args.Uint32(h.a)
	args.Ptr(h.p)
	args.Uint32(h.b)
	args.Align(8)
}

func TestPackAgreesWithTheCompiler(t *testing.T) {
	need(t, host)
	newWorld(t)
	type half uint16
	type single float32
	got, err := Pack(true, int16(-2), int8(-3), -4, half(0x3c00), single(1.5), uint8(5), 2.25, int32(-6),
		&handle{a: 7, p: 8, b: 9}, uint32(10), uintptr(1<<40), uint(1<<63), int64(-11), uint64(12), false, uint8(13))
	check(t, err)
	image := mustBuild(t, host, Source{Text: `
struct Handle { unsigned a; unsigned long p; unsigned b; };
struct Args {
  bool a; short b; signed char c; long d; unsigned short e; float f; unsigned char g; double h; int i;
  Handle j; unsigned k; unsigned long l, m; long n; unsigned long o; bool p; unsigned char q;
};
__attribute__((used, section(".args"))) static const Args args = {
  true, -2, -3, -4, 0x3c00, 1.5f, 5, 2.25, -6, {7, 8, 9}, 10, 1ul << 40, 1ul << 63, -11, 12, false, 13};`})
	want := must(must(elf.NewFile(bytes.NewReader(image.Code))).Section(".args").Data())
	const tailPadding = 6
	if want = want[:len(want)-tailPadding]; !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
}

func TestPackStructs(t *testing.T) {
	type inner struct {
		a uint8
		h *handle
		b [3]int16
	}
	var ready Args
	ready.Uint64(9)
	ready.Uint32(10)
	got, err := Pack(uint8(1), inner{2, &handle{a: 3, p: 4, b: 5}, [3]int16{6, 7, 8}}, &ready, [1]struct{ f float32 }{{1.5}})
	check(t, err)
	want := must(Pack(uint64(1), uint64(2), uint64(3), uint64(4), uint64(5), uint64(6|7<<16|8<<32), uint64(9), uint64(10), float32(1.5)))
	if !bytes.Equal(got, want) {
		t.Errorf("got  %x\nwant %x", got, want)
	}
	_, err = Pack(inner{})
	wantError(t, err, "argument 1", "member 2 (*jit.handle) that is nil")
}

func TestPackKeepsNaNBits(t *testing.T) {
	type single float32
	nan := math.Float32frombits(0x7f800001)
	if got := must(Pack(nan, single(nan))); !bytes.Equal(got, []byte{1, 0, 0x80, 0x7f, 1, 0, 0x80, 0x7f}) {
		t.Errorf("got %x", got)
	}
}

func TestPackRefuses(t *testing.T) {
	for name, value := range map[string]any{
		"string": "a", "[]int": []int{1}, "*int": new(int), "complex128": 1i,
		"struct {}": struct{}{}, "<nil>": nil, "*jit.handle": (*handle)(nil),
	} {
		_, err := Pack(1, value)
		wantError(t, err, "argument 2 ("+name+")")
	}
}

func TestArgsAreReusable(t *testing.T) {
	var args Args
	args.Uint64(math.MaxUint64)
	args.Uint64(math.MaxUint64)
	h := &handle{a: 2, p: 3, b: 4}
	allocations := testing.AllocsPerRun(10, func() {
		args.Reset()
		args.Uint32(1)
		args.Align(0)
		h.PackArg(&args)
	})
	want := must(Pack(uint64(1), uint64(2), uint64(3), uint64(4)))
	if allocations != 0 || !bytes.Equal(args.Bytes(), want) {
		t.Errorf("%v allocations for %x, want none for %x", allocations, args.Bytes(), want)
	}
}
