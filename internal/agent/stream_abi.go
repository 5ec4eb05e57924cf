package agent

import (
	"errors"
	"fmt"
	"hash/fnv"
	"structs"
	"sync/atomic"
	"unsafe"
)

// The constants and the structs mirror c/stream.h, which explains them. A test compares the two.
const (
	magic      = 0x6e637677
	recordSize = 256
)

type greeting struct {
	_              structs.HostLayout
	magic, version uint32
	program        [64]byte
	problem        [184]byte
}

type streamHeader struct {
	_                          structs.HostLayout
	magic, version, recordSize uint32
	capacity                   uint32
	reserved, dropped, read    atomic.Uint64
}

type streamRecord struct {
	_        structs.HostLayout
	sequence atomic.Uint64
	body     recordBody
}

// recordBody is the part of a record that may be copied once its sequence says that it is whole.
type recordBody struct {
	_          structs.HostLayout
	checksum   uint32
	kind       Kind
	size, more uint8
	data       [recordSize - 16]byte
}

func (g *greeting) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(g)), unsafe.Sizeof(*g)) }

// sum returns what the checksum should be. The size must not exceed the data.
func (b *recordBody) sum() uint32 {
	length := unsafe.Offsetof(b.data) - unsafe.Offsetof(b.kind) + uintptr(b.size)
	hash := fnv.New32a()
	hash.Write(unsafe.Slice((*byte)(unsafe.Pointer(&b.kind)), length))
	return hash.Sum32()
}

var (
	errTruncated = errors.New("the record stream is truncated")
	errGarbled   = errors.New("the record stream is garbled")
)

// stream reads one process's record stream. The process can write anything to that memory at any
// time, so nothing in it is trusted, and nothing is used from it before it has been copied.
type stream struct {
	header  *streamHeader
	records []streamRecord
	next    uint64 // the number of the next record to read

	// These hold the records read so far of a message that is not yet whole.
	partKind Kind
	part     []byte
}

// openStream checks the header of a stream. The memory must be aligned to 8 bytes.
func openStream(memory []byte) (*stream, error) {
	if len(memory) < 2*recordSize {
		return nil, errTruncated
	}
	header := (*streamHeader)(unsafe.Pointer(&memory[0]))
	capacity := int64(header.capacity)
	switch {
	case header.magic != magic:
		return nil, errGarbled
	case header.version != version:
		return nil, otherVersion(header.version)
	case header.recordSize != recordSize || capacity == 0:
		return nil, errGarbled
	case int64(len(memory)) < (1+capacity)*recordSize:
		return nil, errTruncated
	}
	return &stream{header: header, records: unsafe.Slice((*streamRecord)(unsafe.Pointer(&memory[recordSize])), capacity)}, nil
}

func otherVersion(theirs uint32) error {
	return fmt.Errorf("its agent speaks version %d and wavecount version %d; build both from one source", theirs, version)
}

// read passes each whole message to handle. After an error the stream is of no more use.
func (s *stream) read(handle func(Message)) error {
	capacity := uint64(len(s.records))
	// It stops after one round, or a busy writer could keep us here for ever.
	for range capacity {
		record := &s.records[s.next%capacity]
		switch sequence := record.sequence.Load(); sequence {
		case s.next + 1:
		case max(s.next+1, capacity) - capacity:
			return nil // The slot still has the record of the round before, or none.
		default:
			return fmt.Errorf("%w: record %d is out of sequence", errGarbled, s.next)
		}
		body := record.body
		if err := s.add(&body, handle); err != nil {
			return fmt.Errorf("%w: record %d: %w", errGarbled, s.next, err)
		}
		s.next++
		s.header.read.Store(s.next)
	}
	return nil
}

// add takes one record, and handles the message that it completes.
func (s *stream) add(body *recordBody, handle func(Message)) error {
	switch {
	case int(body.size) > len(body.data) || body.checksum != body.sum():
		return errors.New("its checksum is wrong")
	case s.partKind != 0 && body.kind != s.partKind, len(s.part) >= len(s.records)*len(body.data):
		return errors.New("the message before it does not end")
	}
	s.partKind, s.part = body.kind, append(s.part, body.data[:body.size]...)
	if body.more != 0 {
		return nil
	}
	m, err := parseMessage(body.kind, s.part)
	s.partKind, s.part = 0, s.part[:0]
	if err == nil {
		handle(m)
	}
	return err
}

// checkEnd is for a stream that has been read after its writer ended. It returns an error if the
// writer was cut off in the middle of a message.
func (s *stream) checkEnd() error {
	if s.partKind != 0 || s.header.reserved.Load() != s.next {
		return errTruncated
	}
	return nil
}

// dropped returns how many messages have found the ring full.
func (s *stream) dropped() uint64 { return s.header.dropped.Load() }
