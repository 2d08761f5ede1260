package kiln;

import java.util.LinkedHashMap;
import java.util.List;
import java.util.Map;

/** The library and the machine. */
public final class Kiln {
    private Kiln() {}

    public static String getVersion() { return Native.decode(Native.version()); }

    /** Each usable device's product name, by the id that {@link Options#device} takes. */
    public static Map<String, String> getDevices() {
        List<String> texts = Native.decode(Native.deviceIdsAndNames());
        Map<String, String> devices = new LinkedHashMap<>();
        for (int i = 0; i < texts.size(); i += 2) devices.put(texts.get(i), texts.get(i + 1));
        return devices;
    }
}
