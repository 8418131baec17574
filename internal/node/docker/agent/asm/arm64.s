// The agent for linux/arm64. The protocol is in ../doc.go; run go generate there
// after a change. REQUEST and BUFFER are addresses, defined by the caller.

#include "textflag.h"

#define SYS_read 63
#define SYS_write 64
#define SYS_exit 93

// TRANSFER reads or writes all R2 bytes at R1, or exits.
#define TRANSFER(call, fd, more, done) \
more:               \
	CBZ  R2, done   \
	MOVD $call, R8  \
	MOVD $fd, R0    \
	SVC             \
	CMP  $0, R0     \
	BLE  exit       \
	ADD  R0, R1     \
	SUB  R0, R2     \
	B    more       \
done:

TEXT serve(SB), NOSPLIT|NOFRAME, $0
	MOVD $REQUEST, R19
	MOVD $BUFFER, R20

next:
	MOVD R19, R1
	MOVD $72, R2
	TRANSFER(SYS_read, 0, request, gotRequest)

	MOVD R20, R1
	MOVD 56(R19), R2
	TRANSFER(SYS_read, 0, input, gotInput)

	MOVD 0(R19), R8
	LDP  8(R19), (R0, R1)
	LDP  24(R19), (R2, R3)
	LDP  40(R19), (R4, R5)
	SVC

	// The result goes just before the buffer, so that one write sends both.
	SUB  $8, R20, R1
	MOVD R0, (R1)
	MOVD 64(R19), R2
	CMP  $0, R2
	BGE  sized
	CMP  $0, R0
	CSEL GT, R0, ZR, R2

sized:
	ADD $8, R2
	TRANSFER(SYS_write, 1, reply, sentReply)
	B   next

exit:
	MOVD $SYS_exit, R8
	MOVD $0, R0
	SVC
