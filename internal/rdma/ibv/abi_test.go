package ibv

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"reflect"
	"strings"
	"testing"
	"unsafe"

	"github.com/rawlat/rawlat/internal/test/testenv"
)

// TestLayout has the C compiler compare every mirrored offset, size and constant with the installed header.
func TestLayout(t *testing.T) {
	var source strings.Builder
	assert := func(format string, args ...any) {
		fmt.Fprintf(&source, "_Static_assert(%[1]s, %[1]q);\n", fmt.Sprintf(format, args...))
	}
	source.WriteString("#include <infiniband/verbs.h>\nextern struct ibv_send_wr request;\n")

	// Relation is how the C type's size must compare with the mirror's: C may
	// touch all of what Go allocates, and Go reads only the start of what C does.
	for _, mirror := range []struct {
		goType          reflect.Type
		cType, relation string
	}{
		{reflect.TypeFor[cDevice](), "struct ibv_device", ">="},
		{reflect.TypeFor[cContext](), "struct ibv_context", "=="},
		{reflect.TypeFor[cExtension](), "struct verbs_context", ">="},
		{reflect.TypeFor[cDeviceAttr](), "struct ibv_device_attr_ex", ">="}, // its size is passed along
		{reflect.TypeFor[cPortAttr](), "struct ibv_port_attr", "<="},
		{reflect.TypeFor[cGIDEntry](), "struct ibv_gid_entry", "=="},
		{reflect.TypeFor[cMR](), "struct ibv_mr", ">="},
		{reflect.TypeFor[cChannel](), "struct ibv_comp_channel", ">="},
		{reflect.TypeFor[cCQ](), "struct ibv_cq_ex", ">="},
		{reflect.TypeFor[cCQInit](), "struct ibv_cq_init_attr_ex", "=="},
		{reflect.TypeFor[cQP](), "struct ibv_qp", ">="},
		{reflect.TypeFor[cQPInit](), "struct ibv_qp_init_attr", "=="},
		{reflect.TypeFor[cAHAttr](), "struct ibv_ah_attr", "=="},
		{reflect.TypeFor[cQPAttr](), "struct ibv_qp_attr", "=="},
		{reflect.TypeFor[cSGE](), "struct ibv_sge", "=="},
		{reflect.TypeFor[cSendWR](), "struct ibv_send_wr", "=="},
		{reflect.TypeFor[cRDMATarget](), "__typeof__(request.wr.rdma)", "=="},
		{reflect.TypeFor[cAtomicTarget](), "__typeof__(request.wr.atomic)", "=="},
		{reflect.TypeFor[cDatagramTarget](), "__typeof__(request.wr.ud)", "=="},
		{reflect.TypeFor[cReceiveWR](), "struct ibv_recv_wr", "=="},
		{reflect.TypeFor[Completion](), "struct ibv_wc", "=="},
	} {
		assert("sizeof(%s) %s %d", mirror.cType, mirror.relation, mirror.goType.Size())
		start := "0"
		if mirror.goType == reflect.TypeFor[cExtension]() {
			start = fmt.Sprintf("offsetof(struct verbs_context, context) - %d", mirror.goType.Size())
		}
		for field := range mirror.goType.Fields() {
			if field.Name != "_" {
				assert("offsetof(%s, %s) == %s + %d", mirror.cType, field.Tag.Get("c"), start, field.Offset)
				assert("sizeof(((%s *)0)->%s) == %d", mirror.cType, field.Tag.Get("c"), field.Type.Size())
			}
		}
	}
	assert("sizeof(struct ibv_device_attr) <= %d", unsafe.Sizeof(cDeviceAttr{}))
	assert("sizeof(struct ibv_poll_cq_attr) == %d", unsafe.Sizeof(CompletionQueue{}.pollOptions))
	assert("sizeof(struct ibv_grh) == %d", GRHSize)
	assert("128 << IBV_MTU_1024 == 1024")

	for name, value := range map[string]any{
		"QPT_RC": RC, "QPT_UD": UD,
		"WR_RDMA_WRITE": Write, "WR_SEND": Send, "WR_RDMA_READ": Read, "WR_ATOMIC_FETCH_AND_ADD": FetchAdd,
		"ACCESS_LOCAL_WRITE": LocalWrite, "ACCESS_REMOTE_WRITE": RemoteWrite, "ACCESS_REMOTE_READ": RemoteRead,
		"ACCESS_REMOTE_ATOMIC": RemoteAtomic,
		"PORT_INIT":            PortInit, "PORT_ARMED": PortArmed, "PORT_ACTIVE": PortActive,
		"GID_TYPE_IB": InfiniBand, "GID_TYPE_ROCE_V1": RoCEv1, "GID_TYPE_ROCE_V2": RoCEv2,
		"WC_SUCCESS": Success, "WC_WR_FLUSH_ERR": Flushed, "WC_RETRY_EXC_ERR": RetryExceeded,
		"ACCESS_RELAXED_ORDERING": RelaxedOrdering, "WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK": withWallClock,
		"TRANSPORT_IWARP": transportIWARP, "TRANSPORT_UNSPECIFIED": transportEFA,
		"TRANSPORT_IB": transportIB, "LINK_LAYER_ETHERNET": linkEthernet, "QPF_GRH_REQUIRED": portNeedsGRH,
		"SEND_INLINE":         sendInline,
		"WC_EX_WITH_BYTE_LEN": withLength, "WC_EX_WITH_COMPLETION_TIMESTAMP": withTimestamp,
		"QPS_INIT": stateInit, "QPS_RTR": stateReceiving, "QPS_RTS": stateSending,
		"QP_STATE": setState, "QP_ACCESS_FLAGS": setAccess, "QP_PKEY_INDEX": setPartition, "QP_PORT": setPort,
		"QP_QKEY": setQKey,
		"QP_AV":   setRoute, "QP_PATH_MTU": setMTU, "QP_TIMEOUT": setTimeout, "QP_RETRY_CNT": setRetries,
		"QP_RNR_RETRY": setRNRRetries,
		"QP_RQ_PSN":    setReceivePSN, "QP_MAX_QP_RD_ATOMIC": setReadsPosted, "QP_MIN_RNR_TIMER": setRNRTimer,
		"QP_SQ_PSN":             setSendPSN,
		"QP_MAX_DEST_RD_ATOMIC": setReadsAnswers, "QP_DEST_QPN": setPeerQPN,
	} {
		assert("IBV_%s == %d", name, value)
	}

	cc := testenv.Compiler(t, cmp.Or(os.Getenv("CC"), "cc"), "infiniband/verbs.h")
	compiler := exec.Command(cc, "-fsyntax-only", "-xc", "-")
	compiler.Stdin = strings.NewReader(source.String())
	if out, err := compiler.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
}
