-- Argo CD's health check for a TaskAction. Argo CD provides `obj`.
local status = obj.status or {}
local progressing
for _, condition in ipairs(status.conditions or {}) do
  if condition.type == "Succeeded" and condition.status == "True" then
    return { status = "Healthy", message = condition.message }
  elseif condition.type == "Failed" and condition.status == "True" then
    return { status = "Degraded", message = condition.message }
  elseif condition.type == "Progressing" then
    progressing = condition
  end
end
if progressing == nil then
  return { status = "Progressing", message = "the operator has not seen it yet" }
end
if obj.spec.suspend or progressing.reason == "Paused" then
  return { status = "Suspended", message = progressing.message }
end
return { status = "Progressing", message = progressing.message }
