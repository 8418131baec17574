// The agent for linux/amd64. The protocol is in ../doc.go; run go generate there
// after a change. REQUEST and BUFFER are addresses, defined by the caller.

#include "textflag.h"

#define SYS_read 0
#define SYS_write 1
#define SYS_exit 60

// TRANSFER reads or writes all DX bytes at SI, or exits.
#define TRANSFER(call, fd, more, done) \
more:                 \
	TESTQ DX, DX      \
	JEQ   done        \
	MOVL  $call, AX   \
	MOVL  $fd, DI     \
	SYSCALL           \
	TESTQ AX, AX      \
	JLE   exit        \
	ADDQ  AX, SI      \
	SUBQ  AX, DX      \
	JMP   more        \
done:

TEXT serve(SB), NOSPLIT|NOFRAME, $0
	MOVL $REQUEST, BX

next:
	MOVQ BX, SI
	MOVL $72, DX
	TRANSFER(SYS_read, 0, request, gotRequest)

	MOVL $BUFFER, SI
	MOVQ 56(BX), DX
	TRANSFER(SYS_read, 0, input, gotInput)

	MOVQ 0(BX), AX
	MOVQ 8(BX), DI
	MOVQ 16(BX), SI
	MOVQ 24(BX), DX
	MOVQ 32(BX), R10
	MOVQ 40(BX), R8
	MOVQ 48(BX), R9
	SYSCALL

	// The result goes just before the buffer, so that one write sends both.
	MOVL    $(BUFFER-8), SI
	MOVQ    AX, (SI)
	MOVQ    64(BX), DX
	TESTQ   DX, DX
	JGE     sized
	XORL    DX, DX
	TESTQ   AX, AX
	CMOVQGT AX, DX

sized:
	ADDQ $8, DX
	TRANSFER(SYS_write, 1, reply, sentReply)
	JMP  next

exit:
	MOVL $SYS_exit, AX
	XORL DI, DI
	SYSCALL
